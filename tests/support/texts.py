# ruff: noqa: RUF001
"""Short texts in many scripts, and generated code and numbers, for checking token margins."""

import base64
import json
from random import Random
from uuid import UUID

from proxy.metering import size
from proxy.protocols.body import Body
from tests.support.components import ROOT

_random = Random(1)

PROSE = {
    "English": "The train left early, so we walked to the village and asked the baker for fresh bread and warm milk.",
    "German": "Die Versicherungsgesellschaft überprüft regelmäßig sämtliche Kundenbeschwerden über verspätete Züge.",
    "Dutch": "De gemeenteraad heeft gisteren besloten dat de werkzaamheden aan het ziekenhuis eindelijk beginnen.",
    "Finnish": "Juna lähti aikaisin, joten kävelimme kylään ja pyysimme leipurilta tuoretta leipää ja lämmintä maitoa.",
    "Turkish": "Tren erken kalktı, bu yüzden köye yürüdük ve fırıncıdan taze ekmek ile sıcak süt istedik.",
    "Polish": "Pociąg odjechał wcześnie, więc poszliśmy do wsi i poprosiliśmy piekarza o świeży chleb.",
    "Indonesian": "Pemerintah daerah akan meningkatkan pelayanan kesehatan masyarakat melalui pembangunan rumah sakit.",
    "Swahili": "Serikali imesema kwamba wanafunzi wote watapata vitabu baada ya mkutano wa viongozi kuhusu elimu.",
    "Zulu": "Abantu abaningi bathanda ukufunda izincwadi ngoba zibasiza ukuthi baqonde umhlaba kakhulu.",
    "Vietnamese": "Tàu rời ga sớm nên chúng tôi đi bộ đến làng và hỏi người thợ mua bánh mì mới cùng sữa ấm.",
    "Russian": "Поезд ушёл рано, поэтому мы пошли в деревню и попросили у пекаря свежего хлеба и тёплого молока.",
    "Kazakh": "Пойыз ерте кетіп қалды, сондықтан біз ауылға жаяу барып, наубайшыдан жаңа піскен нан сұрадық.",
    "Greek": "Το τρένο έφυγε νωρίς, οπότε περπατήσαμε ως το χωριό και ζητήσαμε από τον φούρναρη φρέσκο ψωμί.",
    "Hebrew": "הרכבת יצאה מוקדם, ולכן הלכנו ברגל אל הכפר וביקשנו מהאופה לחם טרי וחלב חם.",
    "Arabic": "غادر القطار مبكرا، فمشينا إلى القرية وطلبنا من الخباز خبزا طازجا وحليبا دافئا.",
    "Hindi": "रेलगाड़ी जल्दी चली गई, इसलिए हम पैदल गाँव गए और दुकानदार से ताज़ी रोटी और गरम दूध माँगा।",
    "Bengali": "ট্রেন আগেই চলে গিয়েছিল, তাই আমরা হেঁটে গ্রামে গেলাম এবং দোকানদারের কাছে রুটি চাইলাম।",
    "Tamil": "ரயில் சீக்கிரம் புறப்பட்டதால் நாங்கள் கிராமத்திற்கு நடந்து சென்று ரொட்டியும் பாலும் கேட்டோம்.",
    "Malayalam": "തീവണ്ടി നേരത്തെ പോയതിനാൽ ഞങ്ങൾ ഗ്രാമത്തിലേക്ക് നടന്നു പോയി പാൽ വാങ്ങി.",
    "Thai": "รถไฟออกเร็ว เราจึงเดินไปที่หมู่บ้านและขอซื้อขนมปังใหม่กับนมอุ่นจากคนทำขนมปัง",
    "Burmese": "ရထား စောစော ထွက်သွားလို့ ကျွန်တော်တို့ ရွာကို လမ်းလျှောက် သွားခဲ့ကြတယ်။",
    "Georgian": "მატარებელი ადრე წავიდა, ამიტომ სოფელში ფეხით წავედით და მცხობელს ახალი პური ვთხოვეთ.",
    "Armenian": "Գնացքը շուտ մեկնեց, ուստի մենք քայլեցինք գյուղ և հացթուխից թարմ հաց խնդրեցինք։",
    "Amharic": "ባቡሩ ቀደም ብሎ ስለሄደ ወደ መንደሩ በእግር ሄደን ትኩስ ዳቦ ጠየቅን።",
    "Chinese": "火车提前开走了，所以我们步行到村子里，向面包师要了新鲜的面包和热牛奶。",
    "Japanese": "電車が早く出てしまったので、村まで歩いて、パン屋さんに焼きたてのパンと温かい牛乳を頼みました。",
    "Korean": "기차가 일찍 떠나서 우리는 마을까지 걸어가 빵집 주인에게 갓 구운 빵과 따뜻한 우유를 부탁했습니다.",
    "emoji": "🚆🥖🥛 👩‍👩‍👧 🇫🇮 ✅ → ∑ ≤ ┌──┬──┐ 😀😀",
}
TEXTS = {name: f"{text} " * 50 for name, text in PROSE.items()} | {
    "Python": (ROOT / "proxy/protocols/body.py").read_text(),
    "CSS": (ROOT / "proxy/web/console/static/console.css").read_text(),
    "indented JSON": json.dumps([{"a": {"b": {"c": [{"id": n, "ok": True}]}}} for n in range(100)], indent=8),
    "tabs and rules": ("\t\t\t\t\t\tx\n\n\n\n\n\n" + "=" * 80 + "\n" + "~" * 32 + " " * 120) * 50,
    "digits": "".join(_random.choices("0123456789", k=5000)),
    "a table of numbers": "\n".join(f"{_random.randrange(10**9)},{_random.random()}" for _ in range(200)),
    "small numbers": " ".join(str(_random.randrange(1000)) for _ in range(2000)),
    "identifiers": "\n".join(str(UUID(int=_random.getrandbits(128))) for _ in range(200)),
    "base64": base64.b64encode(_random.randbytes(4000)).decode(),
    "a gene": "".join(_random.choices("ACGT", k=5000)),
}


def sizes(protocol, request):
    """The size of a request by its bytes, and by a count."""
    info = protocol.read(Body(json.dumps(request, separators=(",", ":"), ensure_ascii=False).encode()))
    bound = size.bound(info)
    return bound, size.count(bound, info)
